"""A run's losses as two charts. Only the lines are SVG, so the labels keep their size at any width."""

from collections.abc import Mapping

from markupsafe import Markup

from stratype.studio import markup
from stratype.studio.run_record import Losses

_SIDE = 1000
_MAX_POINTS = 2000
_MAX_DOTS = 60
_PLOT = Markup('<svg viewBox="0 0 {0} {0}" preserveAspectRatio="none"><polyline points="{1}"/>{2}</svg>')
_DOT = Markup('<path d="M{}h0"/>')


def loss_chart(losses: Mapping[int, Losses]) -> Markup:
    batch_losses = {}
    probe_losses = {}
    previous_probe = None
    for step, (batch_loss, probe_loss) in sorted(losses.items()):
        if batch_loss is not None:
            batch_losses[step] = batch_loss
        if probe_loss != previous_probe:  # It is not measured at every step.
            probe_losses[step] = probe_loss
        previous_probe = probe_loss

    last_step = max(losses, default=0)
    return markup.box(
        "losses",
        _chart("each-step", "The loss of each step, which is mostly noise", batch_losses, last_step),
        _chart("probe", "The probe loss: how far it is from your photos", probe_losses, last_step),
    )


def _chart(css_class: str, title: str, losses: Mapping[int, float], last_step: int) -> Markup:
    """The axis spans only the losses so far, since a whole run may move them by little."""
    lowest = min(losses.values(), default=0)
    highest = max(losses.values(), default=0)
    stride = 1 + len(losses) // _MAX_POINTS
    points = []
    for step, loss in list(losses.items())[::stride]:
        x = _SIDE * step / (last_step or 1)
        y = _SIDE * (highest - loss) / (highest - lowest or 1)
        points.append(f"{x:.1f},{y:.0f}")

    dots = [_DOT.format(point) for point in points] if len(points) <= _MAX_DOTS else []
    plot = _PLOT.format(_SIDE, " ".join(points), Markup().join(dots))
    loss_labels = [f"{loss:.4f}" for loss in sorted({highest, lowest}, reverse=True)] if losses else []
    step_labels = ["0", f"step {last_step}"] if losses else []
    axes = [_axis("loss-axis", loss_labels), plot, _axis("step-axis", step_labels)]
    return markup.box(f"chart {css_class}", markup.box("caption", title), axes)


def _axis(css_class: str, labels: list[str]) -> Markup:
    return markup.box(css_class, [markup.box("tick", label) for label in labels])
