// A drag across the drawing selects a range of layers. Gradio gives this script `element` and `trigger`.
element.addEventListener("pointerdown", (down) => {
  const layers = [...element.querySelectorAll(".layer")];
  const first = layers.indexOf(down.target.closest(".layer"));
  if (first < 0) return;
  let chosen;
  const move = ({ clientX }) => {
    const last = Math.max(0, layers.findLastIndex((layer) => layer.getBoundingClientRect().left <= clientX));
    chosen = layers.slice(Math.min(first, last), Math.max(first, last) + 1);
    layers.forEach((layer) => layer.classList.toggle("chosen", chosen.includes(layer)));
  };
  const finish = () => {
    removeEventListener("pointermove", move);
    layers.forEach((layer) => layer.classList.remove("chosen"));
    const ends = new Set([chosen[0], chosen.at(-1)].map((layer) => layer.dataset.name));
    trigger("select", { layers: [...ends].join("-") });
  };
  move(down);
  addEventListener("pointermove", move);
  addEventListener("pointerup", finish, { once: true });
});
