"""Small steps that the loading tests share."""

import json

import torch


def draw(pipe):
    pipe.set_progress_bar_config(disable=True)
    generator = torch.Generator().manual_seed(0)
    return pipe("a red toy!", num_inference_steps=2, generator=generator, output_type="pt").images


def assert_same_model(pipe, other):
    """The weights match exactly. Pictures may differ in the last bits, with how a file aligns its tensors."""
    assert_same_weights(pipe, other)
    torch.testing.assert_close(draw(pipe), draw(other), atol=1e-4, rtol=0)


def assert_same_weights(pipe, other):
    for name, part in other.components.items():
        if isinstance(part, torch.nn.Module):
            ours, theirs = pipe.components[name].state_dict(), part.state_dict()
            assert [key for key in theirs if not torch.equal(ours[key], theirs[key])] == []


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
