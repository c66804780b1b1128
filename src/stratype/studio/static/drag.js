// Follows drags that start on `selector` within this view. Gradio gives a view's script `element`.
// `begin` is given the first event and the element, and returns `move`, `finish` and `end`.
// A touch that turns into a scroll is cancelled by the browser, and then only `end` is called.
function onDrag(selector, begin) {
  element.addEventListener("pointerdown", (down) => {
    const target = down.target.closest(selector);
    if (!target || down.button || !down.isPrimary) return;
    const { move, finish, end } = begin(down, target);
    const listeners = new AbortController();
    const listen = (type, listener) =>
      addEventListener(type, (event) => event.pointerId === down.pointerId && listener(event), listeners);
    const stop = () => {
      listeners.abort();
      end();
    };
    listen("pointermove", move);
    listen("pointercancel", stop);
    listen("pointerup", () => {
      finish();
      stop();
    });
    move(down);
  });
}

// Where an event lies in `frame`, as fractions of its sides.
function pointIn(frame, { clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(1, Math.max(0, share)));
}

