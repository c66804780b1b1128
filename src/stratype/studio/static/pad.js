// A drag on the first picture draws a box. Gradio gives this script `trigger`, `props` and `watch`.
const SNAP = 0.03; // An edge this near the picture's is meant to be on it.
const MIN_SIDE = 0.02; // Anything smaller is a click, which downloads the picture.

watch(["value", "boxes"], () => (element.querySelector(".over").innerHTML = props.boxes ?? ""));

let hasDragged = false;
element.addEventListener("click", (event) => hasDragged && event.preventDefault());
element.addEventListener("pointerdown", () => (hasDragged = false));

onDrag(".figure:first-child .frame", (down, frame) => {
  const snapped = (share) => (share < SNAP ? 0 : share > 1 - SNAP ? 1 : share);
  const [startX, startY] = pointIn(frame, down).map(snapped);
  const outline = Object.assign(document.createElement("div"), { className: "placed ink0" });
  let left, top, right, bottom;
  return {
    move(event) {
      const [x, y] = pointIn(frame, event).map(snapped);
      [left, right] = [Math.min(startX, x), Math.max(startX, x)];
      [top, bottom] = [Math.min(startY, y), Math.max(startY, y)];
      outline.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
      hasDragged ||= Math.max(right - left, bottom - top) >= MIN_SIDE;
      if (hasDragged) frame.append(outline);
    },
    finish() {
      if (Math.min(right - left, bottom - top) < MIN_SIDE) return;
      trigger("select", { text: [left, top, right, bottom].map((share) => Number(share.toFixed(2))).join(",") });
    },
    end: () => outline.remove(),
  };
});
