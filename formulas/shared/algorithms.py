"""The named algorithms: what sound kernels do in place of the definition. Each family writes its own form of them."""

from gradoracle.oracle.operator import Algorithm

SAVED_RESULT = Algorithm("saved_result", "the slope is computed from the saved result, not from the input")
QUOTIENT = Algorithm("quotient", "the slope in a factor is the result divided by that factor")
SAVED_MEAN = Algorithm("saved_mean", "the gradient uses the rounded mean, and is not centred again")
RECURRENCE = Algorithm("recurrence", "digamma steps up by ten, to where its asymptotic series holds")
DENSITY_SERIES = Algorithm("density_series", "a series is multiplied by the density, the exponential of a large sum")
TWO_HALVES = Algorithm("two_halves", "GELU is x/2 plus x/2 times erf, which cancel in the left tail", is_mild=True)
LOG_SCAN = Algorithm("log_scan", "a running logarithm is rounded at each step, forward and backward")
FORWARD_BACKWARD = Algorithm("forward_backward", "the gradient is exp(α + β - total), from two recursions")
SUM_LESS_OWN = Algorithm("sum_less_own", "all the classes are summed, and the label's own term is taken off again")
FLASH = Algorithm("flash", "the backward pass of attention starts from the saved output and log-sum-exp")
BUTTERFLIES = Algorithm("butterflies", "each term of a Fourier transform is turned by one root of unity in each stage")
WINOGRAD = {
    tile: Algorithm(f"winograd_{tile}", f"Winograd's minimal filtering, on tiles of {tile} results", widens=tile > 2)
    for tile in (2, 4, 6)
}
FFT_CONVOLUTION = Algorithm("fft_convolution", "the convolution is a product of Fourier transforms", widens=True)
WHOLE_MATRIX = Algorithm("whole_matrix", "the gradient is taken for whole matrices, not for their triangles")
SQUARING_CHAIN = Algorithm("squaring_chain", "the gradient goes through every square, and each doubles its error")
BLOCK_REFLECTIONS = Algorithm("block_reflections", "reflections are applied at once, as I - V·T·Vᴴ")
UNDONE_REFLECTIONS = Algorithm("undone_reflections", "the backward pass undoes the reflections one by one")
FLIPPED_VECTORS = Algorithm(
    "flipped_vectors", "rounding decides the sign of some of a large matrix's many vectors", shows_in_forms=True
)

ALL = (
    *(SAVED_RESULT, QUOTIENT, SAVED_MEAN, RECURRENCE, DENSITY_SERIES, LOG_SCAN, FORWARD_BACKWARD, SUM_LESS_OWN),
    *(
        TWO_HALVES,
        FLASH,
        BUTTERFLIES,
        *WINOGRAD.values(),
        FFT_CONVOLUTION,
        WHOLE_MATRIX,
        SQUARING_CHAIN,
        BLOCK_REFLECTIONS,
        UNDONE_REFLECTIONS,
        FLIPPED_VECTORS,
    ),
)
