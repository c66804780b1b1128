// The page's half of sync.py. Gradio gives this script `trigger`, `props` and `watch`.
const POLL_MILLISECONDS = 400;
const MAX_ATTEMPTS = 5;
const UNCHANGED = { __type__: "update" };
const { serverKey, model, fields, fieldIds } = props.setup;

// Session storage belongs to one browser tab, and outlasts a reload.
const recall = (key) => JSON.parse(sessionStorage.getItem(`${model}/${key}`));
function remember(key, value) {
  try {
    sessionStorage.setItem(`${model}/${key}`, JSON.stringify(value));
  } catch {
    sessionStorage.removeItem(`${model}/${key}`); // It is too large to keep, and an older value would mislead.
  }
}

// The forms

const isSameServer = recall("server") === serverKey;
let areFormsRestored = false;

function saveForms(values) {
  if (areFormsRestored) fields.forEach((name, index) => remember(name, { value: values[index] }));
}

function savedForms() {
  return fields.map((name) => {
    const saved = recall(name);
    const isLostUpload = !isSameServer && JSON.stringify(saved).includes('"gradio.FileData"');
    return saved === null || isLostUpload ? UNCHANGED : saved.value;
  });
}

function keepOpenTab() {
  const tabs = [...document.querySelectorAll("button[role=tab]")];
  tabs.find((tab) => tab.textContent === recall("tab"))?.click();
  addEventListener("pagehide", () => remember("tab", document.querySelector("[role=tab][aria-selected=true]").textContent));
}

// The connection

const plainFetch = window.fetch.bind(window);
const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
let wake = () => {};

// Gradio answers one failed request by ignoring the user until it can reload. So its requests wait for the server.
window.fetch = async (resource, options) => {
  if (!/\/gradio_api\/(run\/|upload\b(?!_))/.test(resource)) return plainFetch(resource, options);
  for (let attempt = 1; ; attempt++) {
    try {
      const response = await plainFetch(resource, options);
      await response.clone().arrayBuffer();
      wake();
      return response;
    } catch (error) {
      if (attempt === MAX_ATTEMPTS) throw error; // The server answers, so the fault is this request's.
      do await pause();
      while ((await askRevision()) === null);
    }
  }
};

// The server's revision of this page, or null while it cannot be reached.
async function askRevision() {
  let answer = null;
  try {
    const response = await plainFetch(`/revision/${known.page ?? "new"}`, { signal: AbortSignal.timeout(20000) });
    answer = await response.json();
  } catch {
    // The answer stays null.
  }
  document.body.classList.toggle("offline", answer === null);
  if (answer === null) return null;
  if (answer.server !== serverKey) {
    location.reload();
    await new Promise(() => {});
  }
  return answer.revision;
}

// What the server has to show

let known = { stamps: {} };
let received = () => {};

async function pull(earlierPage = null) {
  const answer = new Promise((resolve) => (received = resolve));
  trigger("tick", { stamps: known.stamps, earlier_page: earlierPage });
  const text = await answer;
  if (text.startsWith("{")) known = JSON.parse(text);
  remember("known", known);
  trigger("blur");
}

async function start() {
  keepOpenTab();
  const earlier = isSameServer ? recall("known") : null;
  for (const id of fieldIds) known.stamps[id] = earlier?.stamps[id];
  await new Promise((resolve) => {
    received = resolve;
    trigger("clear");
  });
  areFormsRestored = true;
  addEventListener("pagehide", () => trigger("blur"));
  await pull(earlier?.page);
  remember("server", serverKey);
  for (;;) {
    await Promise.race([pause(), new Promise((resolve) => (wake = resolve))]);
    if (document.hidden) continue;
    const revision = await askRevision();
    if (revision !== null && revision !== known.revision) await pull();
  }
}

window.studio = { saveForms, savedForms, received: (answer) => received(answer) };
if (props.value === "loaded") start();
else watch("value", () => props.value === "loaded" && start());
