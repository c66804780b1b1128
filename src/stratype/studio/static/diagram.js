// A drag across the diagram selects a range of layers. Gradio gives this script `trigger`.
const layers = () => [...element.querySelectorAll(".layer")];

function nearestLayer({ clientX, clientY }) {
  const distances = layers().map((layer) => {
    const { left, top, right, bottom } = layer.getBoundingClientRect();
    return Math.hypot(Math.max(left - clientX, 0, clientX - right), Math.max(top - clientY, 0, clientY - bottom));
  });
  return distances.indexOf(Math.min(...distances));
}

onDrag(".layer", (down) => {
  const first = nearestLayer(down);
  let chosen;
  return {
    move(event) {
      const last = nearestLayer(event);
      chosen = layers().slice(Math.min(first, last), Math.max(first, last) + 1);
      layers().forEach((layer) => layer.classList.toggle("chosen", chosen.includes(layer)));
    },
    finish() {
      const ends = new Set([chosen[0], chosen.at(-1)].map((layer) => layer.dataset.name));
      trigger("select", { text: [...ends].join("-") });
    },
    end: () => layers().forEach((layer) => layer.classList.remove("chosen")),
  };
});
