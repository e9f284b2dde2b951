import pytest

from versions import needs_paddle_faults

TORCH = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.bn = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)
            self.pool = nn.AvgPool2d(3, 2, 1)
            self.norm, self.fc = nn.LayerNorm(4), nn.Linear(4, 4)
            self.bn.running_mean.normal_()
            self.bn.running_var.uniform_(0.5, 2)
            self.eval()

        def forward(self, x):
            x = self.pool(F.gelu(self.bn(self.conv(x))))
            x = F.interpolate(x, size=(5, 5), mode="bilinear", align_corners=True)
            x = self.fc(self.norm(x.flatten(2).transpose(1, 2)))
            return F.silu(x) + x

    def get_inputs():
        return [torch.randn(2, 2, 6, 6)]
    """
PADDLE = """
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.bn = nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4)
            self.pool = nn.AvgPool2D(3, 2, 1, exclusive=False)
            self.norm, self.head = nn.LayerNorm(4, epsilon=1e-5), nn.Linear(4, 4)
            self.eval()

        def forward(self, x):
            x = self.pool(F.gelu(self.bn(self.first(x))))
            x = F.interpolate(x, size=[5, 5], mode="bilinear", align_corners=True)
            x = self.head(self.norm(x.transpose([0, 2, 3, 1]).reshape([2, 25, 4])))
            return x * (1 + F.sigmoid(x))

    def get_inputs():
        return [paddle.randn([2, 2, 6, 6])]
    """


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"F.gelu(self.bn(self.first(x)))": "(h := self.bn(self.first(x))) * (1 + paddle.erf(h * 0.70710678)) / 2"},
    ],
)
def test_the_same_mathematics_in_other_steps_is_the_same_program(judge, write, changes):
    port = PADDLE
    for old, new in changes.items():
        port = port.replace(old, new)
    record = judge(write("torch", TORCH), write("paddle", port), only="whole")
    assert (record["same_program"], record["blame"]) == (True, []), record["reason"]


@pytest.mark.parametrize(
    ("old", "new", "where", "line", "what"),
    [
        ("epsilon=1e-5", "epsilon=1e-6", "norm", 15, "epsilon is 1e-05 against 1e-06"),
        ("self.first(x))))", "self.first(x)), approximate=True))", "", 13, "tanh"),
        ("align_corners=True", "align_corners=False", "", 14, "corners"),
        (", exclusive=False", "", "pool", 13, " against "),
        ("[0, 2, 3, 1]", "[0, 3, 2, 1]", "", 15, "another order"),
        ("(1 + F.sigmoid(x))", "(1 + F.sigmoid(x).detach())", "", 16, "stops the gradient"),
    ],
)
def test_a_slip_is_traced_to_its_step(judge, write, old, new, where, line, what):
    record = judge(write("torch", TORCH), write("paddle", PADDLE.replace(old, new), "port"), only="whole")
    assert (record["same_program"], record["blame"]) == (False, []), record["reason"]
    found = record["difference"]
    assert what in found["what"]
    if what != "another order":
        assert (found["b"]["where"], found["b"]["source"], found["a"]["where"]) == (where, f"port.py:{line}", where)


def test_attentions_fused_weights_and_dropout_masks_are_carried(judge, write):
    text = """
        def Model():
            return nn.TransformerEncoderLayer(8, 2, 16, OPTIONS)

        def get_inputs():
            return [RANDN([2, 3, 8])]
        """
    first = write("torch", text.replace("OPTIONS", "0.0, batch_first=True").replace("RANDN", "torch.randn"))
    second = write("paddle", text.replace("OPTIONS", "0.0").replace("RANDN", "paddle.randn"))
    assert judge(first, second, only="whole")["same_program"] and judge(second, first, only="whole")["same_program"]
    text = "def program(x):\n    return F.dropout(x.exp(), 0.3)\ndef get_inputs():\n    return [{0}.randn([9])]\n"
    assert judge(write("torch", text.format("torch")), write("paddle", text.format("paddle")))["same_program"]


SWAPPED = """
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.b, self.a = nn.Linear(3, 3), nn.Linear(3, 3)

        def forward(self, x):
            return self.b(self.a(x).tanh())

    def get_inputs():
        return [paddle.randn([2, 3])]
    """
PLAIN = """
    def Model():
        return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))

    def get_inputs():
        return [torch.randn(2, 3)]
    """


def test_a_mapping_says_which_weight_is_which(judge, write):
    paths = write("torch", PLAIN), write("paddle", SWAPPED)
    assert "0.weight" in judge(*paths)["difference"]["what"]
    assert judge(*paths, mapping={"a.weight": "0.weight", "a.bias": {"from": "0.bias"}})["same_program"]
    assert "which the first program does not have" in judge(*paths, mapping={"a.weight": "fc"})["reason"]


def test_weights_that_do_not_match_are_named(judge, write):
    record = judge(write("torch", PLAIN), write("paddle", SWAPPED.replace("nn.Linear(3, 3),", "nn.Linear(3, 4),")))
    assert (record["verdict"], record["same_program"]) == ("invalid", None)
    assert "0.weight [3, 3] does not fit b.weight [3, 4]" in record["reason"]


@needs_paddle_faults
def test_a_faithful_port_that_meets_a_fault_blames_the_framework(judge, write):
    text = """
        def Model():
            norm = nn.LayerNorm(8)
            for weight in norm.parameters():
                FREEZE
            return nn.Sequential(norm)

        def get_inputs():
            return [FRAMEWORK.randn([3, 8])]
        """
    first = text.replace("FREEZE", "weight.requires_grad_(False).uniform_(1, 2)").replace("FRAMEWORK", "torch")
    second = text.replace("FREEZE", "weight.stop_gradient = True").replace("FRAMEWORK", "paddle")
    record = judge(write("torch", first), write("paddle", second))
    assert (record["same_program"], record["blame"]) == (True, ["paddle"])
    assert [culprit["where"] for culprit in record["culprits"]] == ["0"]


def test_an_epsilon_is_found_although_the_output_hides_it(judge, write):
    text = """
        Model = lambda: nn.Sequential(nn.LayerNorm(8, EPSILON), nn.LayerNorm(8))
        get_inputs = lambda: [RANDN([4, 8])]
        """
    first = write("torch", text.replace("EPSILON", "1e-5").replace("RANDN", "torch.randn"))
    second = write("paddle", text.replace("EPSILON", "1e-6").replace("RANDN", "paddle.randn"))
    found = judge(first, second, only="steps")["difference"]
    assert (found["a"]["where"], found["what"]) == ("0", "epsilon is 1e-05 against 1e-06")


@pytest.mark.parametrize(
    ("ending", "gelu", "what"),
    [
        ("(100 + h).mean()", "F.gelu(h, approximate='tanh')", "gelu_tanh"),
        ("x + 1e-4 * h", "h * (1 + (0.79788456 * (h + 0.044715 * h**3)).tanh()) / 2", "the first computes gelu"),
        ("(100 + h).mean()", "h * (1 + torch.erf(h * 0.7071068)) / 2", None),
    ],
)
def test_a_slip_is_found_although_later_steps_dilute_it(judge, write, ending, gelu, what):
    text = (
        f"def program(x):\n    h = x * 2\n    h = GELU\n    return {ending}\nget_inputs = lambda: [torch.randn(99)]\n"
    )
    paths = write("torch", text.replace("GELU", "F.gelu(h)")), write("torch", text.replace("GELU", gelu), "port")
    record = judge(*paths, only="whole", order=0)
    assert record["same_program"] == (what is None), record["reason"]
    assert what is None or (what in record["difference"]["what"] and record["difference"]["b"]["source"] == "port.py:6")


LABELLED = """
    def program(x, table, labels):
        h = F.embedding(labels, table PADDING) + x
        return F.cross_entropy(h.softmax(AXIS).reshape(-1, 4), labels.reshape(-1))

    get_inputs = lambda: [torch.randn(2, 3, 4), torch.randn(4, 4), torch.tensor([[0, 1, 2], [3, 0, 1]])]
    """


@pytest.mark.parametrize(
    ("padding", "axis", "api", "what"),
    [("", "1", "softmax", "axis is 0 against 1"), (", 0", "0", "embedding", "only the second program stops")],
)
def test_labels_are_not_where_programs_part_but_a_padding_row_is(judge, write, padding, axis, api, what):
    first = write("torch", LABELLED.replace(" PADDING", "").replace("AXIS", "0"))
    second = write("torch", LABELLED.replace(" PADDING", padding).replace("AXIS", axis))
    found = judge(first, second, only="whole")["difference"]
    assert what in found["what"] and api in found["b"]["case"]
