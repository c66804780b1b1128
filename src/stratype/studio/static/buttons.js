// The page's half of buttons.py. Gradio gives this script `element`, `trigger` and `watch`.
const send = ({ action, subject = "" }, text = "") => trigger("select", { action, subject, text });

element.addEventListener("click", ({ target, detail }) => {
  // After a press the list may shift, so the second click of a double click could land on another row.
  if (!target.matches("button[data-action]") || detail > 1) return;
  if (!target.dataset.question || confirm(target.dataset.question)) send(target.dataset);
});
element.addEventListener("submit", (event) => {
  event.preventDefault();
  send(event.target.dataset, event.target.elements.text.value);
});

// Pictures that are yet to be drawn are asked for once, when the view is on show.
const asked = new Set();
function askForPictures() {
  const wanted = [...element.querySelectorAll("[data-wanted]")].map((blank) => blank.dataset.wanted);
  if (!element.offsetParent || wanted.every((key) => asked.has(key))) return;
  wanted.forEach((key) => asked.add(key));
  send({ action: "show" });
}
watch("value", () => setTimeout(askForPictures));
new ResizeObserver(askForPictures).observe(element);
