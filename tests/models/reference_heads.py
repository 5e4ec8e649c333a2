"""Reference implementations of the heads, for one pair of one unpadded sequence, with loops instead of masks."""

import torch
from torch.nn.functional import gelu, layer_norm

from bertre.models.architectures import one_pass


def apply_linear(layer, vector):
    return layer.weight @ vector + layer.bias


def apply_norm(layer, vector):
    return layer_norm(vector, vector.shape, layer.weight, layer.bias)


def apply_hidden_layer(layers, vector):
    return gelu(apply_linear(layers[1], vector))


def apply_convolution(layer, states):
    if not len(states):
        return torch.zeros(layer.width)
    taps, outputs = list(layer.taps.weight.split(layer.channels)), []
    for size, bias in zip(layer.kernel_sizes, layer.bias.weight[0].split(layer.channels), strict=True):
        kernel, steps = [taps.pop(0) for _ in range(size)], []
        for centre in range(len(states)):
            total = bias.clone()
            for tap, weight in enumerate(kernel):
                if 0 <= centre + tap - size // 2 < len(states):
                    total += weight @ states[centre + tap - size // 2]
            steps.append(total.relu())
        outputs.append(torch.stack(steps).amax(0) if layer.pooling == "max" else torch.stack(steps).mean(0))
    return torch.cat(outputs)


def apply_lstm(layer, states):
    hidden = cell = torch.zeros(layer.hidden_size)
    outputs = []
    for state in states:
        gates = layer.weight_ih_l0 @ state + layer.bias_ih_l0 + layer.weight_hh_l0 @ hidden + layer.bias_hh_l0
        input_gate, forget_gate, update, output_gate = gates.chunk(4)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * update.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        outputs.append(hidden)
    return torch.stack(outputs)


def apply_bilstm(layer, states):
    for forward, backward in zip(layer.forwards, layer.backwards, strict=True):
        states = torch.cat([apply_lstm(forward, states), apply_lstm(backward, states.flip(0)).flip(0)], dim=1)
    return states


def concatenate_ends(states):
    return torch.cat([states[0], states[-1]])


def get_segments(spans, length):
    (a, b), (c, d) = sorted([spans[:2], spans[2:]], key=lambda span: span[0])
    return [range(a), range(a, b), range(b, c), range(c, d), range(max(b, d), length)]


def apply_segmcnn(head, states, spans):
    branches = zip(head.convolutions, head.projections, get_segments(spans, len(states)), strict=True)
    concatenated = torch.cat(
        [apply_linear(project, apply_convolution(layer, states[list(part)])) for layer, project, part in branches]
    )
    return apply_norm(head.mlp[2], apply_hidden_layer(head.mlp[1], apply_norm(head.mlp[0], concatenated)))


def apply_rbert(head, states, spans):
    entities = [apply_linear(head.entity[2], states[start:end].mean(0).tanh()) for start, end in (spans[:2], spans[2:])]
    return torch.cat([apply_linear(head.sentence[2], states[0].tanh()), *entities])


def apply_pair_layer(layer, state, states, spans):
    query = apply_linear(layer.query[1], apply_norm(layer.query[0], state)).chunk(layer.head_count)
    keys, values = torch.stack([apply_linear(layer.key_value, token) for token in states]).chunk(2, dim=1)
    bias, context = layer.compute_attention_bias(), []
    for index, (key, value) in enumerate(
        zip(keys.chunk(layer.head_count, 1), values.chunk(layer.head_count, 1), strict=True)
    ):
        scores = key @ query[index] / len(query[index]) ** 0.5
        for segment, tokens in enumerate(get_segments(spans, len(states))):
            for token in tokens:
                scores[token] += bias[segment, index]
        context.append(scores.softmax(0) @ value)
    state = state + apply_linear(layer.output, torch.cat(context))
    first, expansion, _, projection = layer.feed_forward
    return state + apply_linear(projection, gelu(apply_linear(expansion, apply_norm(first, state))))


def apply_one_pass(head, states, spans):
    a, b, c, d = spans
    first, first_gate = apply_linear(head.head_in, torch.cat([states[a], states[b - 1]])).chunk(2)
    second, second_gate = apply_linear(head.tail_in, torch.cat([states[c], states[d - 1]])).chunk(2)
    bucket = sum(max(c - b, a - d) >= edge for edge in one_pass.DISTANCE_EDGES)
    state = (
        first
        + second
        + first_gate * second_gate
        + one_pass.EMBEDDING_SCALE * head.distance.weight[2 * bucket + (a > c)]
    )
    for layer in head.layers:
        state = apply_pair_layer(layer, state, states, spans)
    return apply_norm(head.norm, state)


REFERENCE_HEADS = {
    "mlp": lambda head, states, spans: apply_hidden_layer(head.mlp, states[0]),
    "bilstm": lambda head, states, spans: apply_hidden_layer(
        head.mlp, concatenate_ends(apply_bilstm(head.lstm, states))
    ),
    "mcnn": lambda head, states, spans: apply_hidden_layer(head.mlp, apply_convolution(head.convolution, states)),
    "bilstm-mcnn-linear": lambda head, states, spans: apply_hidden_layer(
        head.mlp, apply_convolution(head.convolution, apply_bilstm(head.lstm, states))
    ),
    "bilstm-mcnn-parallel": lambda head, states, spans: apply_hidden_layer(
        head.mlp,
        torch.cat([apply_convolution(head.convolution, states), concatenate_ends(apply_bilstm(head.lstm, states))]),
    ),
    "segmcnn": apply_segmcnn,
    "rbert": apply_rbert,
    "entity-start": lambda head, states, spans: torch.cat([states[spans[0]], states[spans[2]]]),
    "one-pass": apply_one_pass,
}
