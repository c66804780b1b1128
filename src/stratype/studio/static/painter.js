// Paints a mask on the picture to mend. This view's value is the strokes, as mending.py describes them.
// Gradio gives this script `props` and `watch`.
let brushWidth = 0.12;

const strokes = () => JSON.parse(props.value || "[]");

function save(list) {
  props.value = list.length ? JSON.stringify(list) : "";
  setTimeout(draw); // `watch` hears only of the server's changes, and Gradio first redraws the view.
}

function draw(list = strokes()) {
  const svg = element.querySelector("svg");
  if (!svg) return;
  const { width, height } = svg.viewBox.baseVal;
  svg.replaceChildren();
  for (const stroke of list) {
    const line = document.createElementNS(svg.namespaceURI, "polyline");
    const points = stroke.points.map(([x, y]) => [x * width, y * height]);
    line.setAttribute("points", [points[0], ...points].join(" ")); // One point alone would draw nothing.
    line.setAttribute("stroke-width", stroke.width * Math.max(width, height));
    svg.append(line);
  }
  element.querySelector(".brush").value = brushWidth;
}

watch(["value", "picture"], () => draw());
element.addEventListener("input", ({ target }) => (brushWidth = Number(target.value)));
element.addEventListener("click", ({ target }) => {
  if (target.matches(".undo")) save(strokes().slice(0, -1));
  if (target.matches(".clear")) save([]);
});

onDrag(".frame", (_, frame) => {
  const stroke = { width: brushWidth, points: [] };
  return {
    move(event) {
      stroke.points.push(pointIn(frame, event).map((share) => Number(share.toFixed(3))));
      draw([...strokes(), stroke]);
    },
    finish: () => save([...strokes(), stroke]),
    end: () => draw(),
  };
});
