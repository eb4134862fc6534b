"""Slow, obvious versions of what the product does fast."""

import copy
import inspect
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from captum.attr import IntegratedGradients


def total_variation(first, second):
    return abs(first - second).sum(-1) / 2


def model_inputs(model, window):
    inputs = {"input_ids": torch.tensor(window.token_ids[None]).long()}
    if window.type_ids.any():
        inputs["token_type_ids"] = torch.tensor(window.type_ids[None]).long()
    return inputs


def own_logits(model, layer, states):
    """The model's own blocks and head, from a layer's hidden states."""
    base = model.base_model
    if model.config.model_type == "albert":
        blocks = [base.encoder.albert_layer_groups[0]] * model.config.num_hidden_layers
    else:
        blocks = (base.transformer if hasattr(base, "transformer") else base.encoder).layer
    for block in blocks[layer:]:
        states = block(states)
    return model.qa_outputs(states)


def own_hidden_states(model, window):
    with torch.no_grad():
        return model(**model_inputs(model, window), output_hidden_states=True).hidden_states


def captum_attribution(model, layer, hidden, positions, nodes, *, logit=False, baseline=None):
    """[token, unit], with start and end integrated apart as the report did."""

    def target(states, side):
        logits = own_logits(model, layer, states)[..., side]
        return (logits if logit else logits.softmax(dim=1))[:, positions[side]]

    method = IntegratedGradients(target)
    return sum(
        method.attribute(hidden, baseline, None, (side,), nodes, method="riemann_right")[0]
        for side in (0, 1)
    ).detach()


def importance_of(attribution):
    norms = attribution.norm(dim=-1).double().numpy()
    return norms / norms.sum()


class _Called(torch.nn.Module):
    """SqueezeBERT calls its blocks' `forward` itself, which would pass the hooks by."""

    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, *arguments):
        return self.block(*arguments)


class Hooked:
    """Reads or replaces one layer's states with a hook, while the whole model runs."""

    def __init__(self, model):
        self.model, self.kind = copy.deepcopy(model).eval(), model.config.model_type
        self.depth = model.config.num_hidden_layers
        base = self.model.base_model
        lists = (each for each in base.modules() if isinstance(each, torch.nn.ModuleList))
        found = next(each for each in lists if len(each) == self.depth or self.kind == "albert")
        self.blocks = list(found)
        if self.kind == "squeezebert":
            base.encoder.layers = torch.nn.ModuleList(map(_Called, found))
        self.axes = {"xlnet": (1, 0, 2), "squeezebert": (0, 2, 1)}.get(self.kind, (0, 1, 2))

    def run(self, window, layer, states=None):
        """The logits [token, 2], and the layer's own states [token, unit]."""
        inputs = model_inputs(self.model, window)
        if "token_type_ids" not in inspect.signature(self.model.forward).parameters:
            inputs.pop("token_type_ids", None)
        visible = [[int(token not in window.unseen) for token in range(len(window.token_ids))]]
        with self.replacing(window, layer, states) as seen:
            output = self.model(**inputs, attention_mask=torch.tensor(visible))
        return torch.stack([output.start_logits[0], output.end_logits[0]], dim=-1), seen[0]

    @contextmanager
    def replacing(self, window, layer, states):
        tokens, seen, calls = len(window.token_ids), [], []

        def swap(theirs):
            # ALBERT runs one block again and again.
            calls.append(1)
            if self.kind == "albert" and len(calls) != min(layer + 1, self.depth):
                return theirs
            whole = theirs.permute(self.axes)[0]
            seen.append(whole[:tokens].detach())
            if states is None:
                return theirs
            return torch.cat([states, whole[tokens:]])[None].permute(self.axes).contiguous()

        def before(_, arguments, keywords):
            if arguments:
                return (swap(arguments[0]), *arguments[1:]), keywords
            return arguments, keywords | {"hidden_states": swap(keywords["hidden_states"])}

        def after(_, __, output):
            if isinstance(output, dict):
                return {"feature_map": swap(output["feature_map"])}
            return swap(output) if torch.is_tensor(output) else (swap(output[0]), *output[1:])

        if layer == 0 and self.kind == "deberta-v2":
            hook = self.model.base_model.embeddings.register_forward_hook(after)
        elif layer == self.depth:
            hook = self.blocks[-1].register_forward_hook(after)
        else:
            block = self.blocks[layer % len(self.blocks)]
            hook = block.register_forward_pre_hook(before, with_kwargs=True)
        with hook:
            yield seen


def hooked_importances(model, window, positions, nodes, filler=None):
    """[layer, token] by the right Riemann rule, with one whole pass for each node."""
    hooked, (start, end), importances = Hooked(model), positions, []
    ordinary = np.isin(np.arange(len(window.token_ids)), [*window.question, *window.passage])
    for layer in range(hooked.depth + 1):
        hidden = hooked.run(window, layer)[1]
        baseline, total = torch.zeros_like(hidden), 0
        if filler is not None:
            blank = replace(window, token_ids=np.where(ordinary, filler, window.token_ids))
            baseline = hooked.run(blank, layer)[1]
        for node in range(1, nodes + 1):
            point = (baseline + node / nodes * (hidden - baseline)).requires_grad_()
            shares = hooked.run(window, layer, point)[0].softmax(dim=0)
            total = total + torch.autograd.grad(shares[start, 0] + shares[end, 1], point)[0]
        importances.append(importance_of((hidden - baseline) * total / nodes))
    return np.array(importances)


def hooked_evidence(model, window, objective, nodes):
    """[layer, token] from zero, by the right Riemann rule. `objective` takes logits [token, 2]."""
    hooked, evidence = Hooked(model), []
    for layer in range(hooked.depth + 1):
        hidden = hooked.run(window, layer)[1]
        points = [(node / nodes * hidden).requires_grad_() for node in range(1, nodes + 1)]
        slopes = [
            torch.autograd.grad(objective(hooked.run(window, layer, p)[0]), p) for p in points
        ]
        evidence.append((hidden * sum(each for [each] in slopes) / nodes).sum(dim=-1).numpy())
    return np.array(evidence)


def log_odds(logits, first, last):
    shares = logits.detach().double().softmax(dim=0)
    return sum(float(torch.log(p / (1 - p))) for p in (shares[first, 0], shares[last, 1]))


def spans_by_score(window, logits, longest=30):
    """Every span of the passage as (score, first token, last token), the best first."""
    logits = logits.tolist()
    spans = [(a, b) for a in window.passage for b in window.passage if 0 <= b - a < longest]
    return sorted(((logits[a][0] + logits[b][1], a, b) for a, b in spans), reverse=True)


def hooked_flow(model, window, filler, objective, nodes):
    """[layer, token, unit] on given nodes, with each layer read by hooks in passes of its own."""
    hooked, products = Hooked(model), []
    ordinary = np.isin(np.arange(len(window.token_ids)), [*window.question, *window.passage])
    blank = replace(window, token_ids=np.where(ordinary, filler, window.token_ids))
    first, last = hooked.run(blank, 0)[1], hooked.run(window, 0)[1]
    for layer in range(hooked.depth + 1):
        states, gradients = [], []
        for alpha in nodes:
            point = first + alpha * (last - first)
            if layer:
                with hooked.replacing(window, 0, point):
                    point = hooked.run(window, layer)[1]
            states.append(point.clone().requires_grad_())
            value = objective(hooked.run(window, layer, states[-1])[0])
            gradients += torch.autograd.grad(value, states[-1])
        states, gradients = torch.stack(states).detach(), torch.stack(gradients)
        products.append((states.diff(dim=0) * (gradients[1:] + gradients[:-1]) / 2).sum(dim=0))
    return torch.stack(products)
