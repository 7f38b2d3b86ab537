"""`from_torch_xla` against eager PyTorch. test_torch_xla.py runs this beside torch_xla."""

import sys
import unittest
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch_xla.stablehlo import save_as_stablehlo

import hlo2graph


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.embed.weight
        self.norm, self.spare = nn.LayerNorm(4), nn.Linear(2, 2)
        self.gain = nn.Parameter(torch.tensor(1.0))

    def forward(self, tokens, extra, unused):
        hidden = self.norm(self.embed(tokens)) * self.gain * 2.5
        return {"logits": self.head(hidden), "sum": extra["shift"].add_(3) + extra["other"]}


def cnn():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(36, 5))
    model(torch.randn(8, 3, 8, 8))  # gives the batch norm statistics of its own
    return model.eval()


def assert_computes(module, model, *args):
    session = onnxruntime.InferenceSession(hlo2graph.convert(module, to="onnx").SerializeToString())
    pairs = zip(session.get_inputs(), pytree.tree_leaves(args), strict=True)
    outputs = session.run(None, {port.name: x.numpy() for port, x in pairs})
    for got, want in zip(outputs, pytree.tree_leaves(model(*args)), strict=True):
        np.testing.assert_allclose(got, want.numpy(force=True), rtol=1e-4, atol=1e-5)


class FromTorchXla(unittest.TestCase):
    def test_weights_have_their_state_dict_names(self):
        model = cnn()
        module = hlo2graph.from_torch_xla(model, torch.randn(2, 3, 8, 8))
        self.assertEqual([port.name for port in module.inputs], ["input"])
        used = set(model.state_dict()) - {"1.num_batches_tracked"}
        self.assertLessEqual(used, {weight.name for weight in module.weights})
        self.assertEqual(model[0].weight.device.type, "cpu")
        assert_computes(module, model, torch.randn(2, 3, 8, 8))

    def test_scalar_inputs_stay_inputs_whatever_their_example(self):
        def arguments(shift, other):
            extra = {"shift": torch.tensor(shift), "other": torch.tensor(other)}
            return torch.randint(9, (2, 3)), extra, torch.zeros(2)

        model = Tied()
        for example in [(1.0, 0.0), (2.5, 2.5)]:
            module = hlo2graph.from_torch_xla(model, *arguments(*example))
            names = [port.name for port in module.inputs]
            self.assertEqual(names, ["tokens", "extra['shift']", "extra['other']", "unused"])
            self.assertEqual([port.name for port in module.outputs], ["logits", "sum"])
            self.assertIn("gain", [weight.name for weight in module.weights])
            assert_computes(module, model, *arguments(7.0, -4.0))

    def test_a_cut_graph_is_refused(self):
        for function, message in [
            (lambda x: x - x.exp().median(), "aten::median"),
            (lambda x: x if x.sum() > 0 else -x, "reads the value"),
            (lambda x: x + x.cpu().to(x.device), "reads the value"),
        ]:
            with self.assertRaisesRegex(hlo2graph.ConversionError, message):
                hlo2graph.from_torch_xla(Forward(function), torch.randn(5))

    def test_a_frozen_seed_is_pointed_out(self):
        with self.assertWarnsRegex(hlo2graph.ConversionWarning, "seed"):
            hlo2graph.from_torch_xla(nn.Dropout(), torch.randn(5))


if __name__ == "__main__":
    folder, network, x = Path(sys.argv.pop()), cnn(), torch.randn(2, 3, 8, 8)
    save_as_stablehlo(torch.export.export(network, (x,)), str(folder / "saved"))
    np.savez(folder / "run.npz", x=x.numpy(), y=network(x).numpy(force=True))
    unittest.main()
