// A drag on the first picture draws a box. Gradio gives this script `element`, `trigger`, `props` and `watch`.
const frame = () => element.querySelector(".frame");
watch(["value", "boxes"], () => (frame().querySelector(".over").innerHTML = props.boxes));

element.addEventListener("pointerdown", (down) => {
  if (down.button || !frame().contains(down.target)) return;
  const { left, top, width, height } = frame().getBoundingClientRect();
  const within = (share) => Math.min(1, Math.max(0, share)).toFixed(2);
  const at = ({ clientX, clientY }) => [within((clientX - left) / width), within((clientY - top) / height)];
  const outline = Object.assign(document.createElement("div"), { className: "placed" });
  let box;
  const move = (event) => {
    const [xs, ys] = [0, 1].map((axis) => [at(down)[axis], at(event)[axis]].sort());
    box = [xs[0], ys[0], xs[1], ys[1]];
    outline.style.inset = [box[1], 1 - box[2], 1 - box[3], box[0]].map((share) => `${100 * share}%`).join(" ");
  };
  const finish = () => {
    removeEventListener("pointermove", move);
    outline.remove();
    if (box[0] < box[2] && box[1] < box[3]) trigger("select", { box: box.join(",") });
  };
  move(down);
  frame().append(outline);
  addEventListener("pointermove", move);
  addEventListener("pointerup", finish, { once: true });
});
