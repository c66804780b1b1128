const MAX_FILES = 1000;
const SUBFOLDER_MARK = ".dir."; // As in state.py.

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// Dropped files take the place of those in a tab's file box. Anywhere else, they go to the header's button.
document.addEventListener("dragover", allowDrop, { capture: true });
document.addEventListener("drop", takeDrop, { capture: true });

function allowDrop(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  event.stopPropagation(); // A full box would take the drag for a reordering of its rows, and refuse it.
}

async function takeDrop(event) {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  event.stopPropagation();
  const box = event.target.closest(".drop");
  event.target.dispatchEvent(new Event("dragleave", { bubbles: true }));
  const files = await droppedFiles(event.dataTransfer, box !== null);
  if (files.length === 0) return alert("That folder has no files in it.");
  if (files.length > MAX_FILES) return alert(`That is more than ${MAX_FILES} files. Drop only the ones to use.`);

  const input = box ? await emptied(box) : document.querySelector("#masthead input[type=file]");
  const carrier = new DataTransfer();
  files.forEach((file) => carrier.items.add(file));
  input.files = carrier.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

// The input of a full box only adds to it.
async function emptied(box) {
  const isFull = () => box.querySelector(".file-preview");
  if (isFull()) [...box.querySelectorAll(".top-panel .icon-button")].at(-1).click(); // Clear, in any language.
  while (isFull() || !box.querySelector("input[type=file]")) await new Promise(requestAnimationFrame);
  return box.querySelector("input[type=file]");
}

// A lone folder stands for its contents. With `keepsPaths`, the server rebuilds its subfolders from the files' names.
async function droppedFiles({ items, files }, keepsPaths) {
  let entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return [...files];
  if (entries.length === 1) entries = await childrenOf(entries[0]);

  const found = [];
  async function collect(entry, prefix) {
    if (entry.name.startsWith(".") || found.length > MAX_FILES) return;
    if (entry.isDirectory) {
      for (const child of await childrenOf(entry)) await collect(child, prefix + entry.name + SUBFOLDER_MARK);
    } else {
      const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
      found.push(keepsPaths ? new File([file], prefix + file.name) : file);
    }
  }
  for (const entry of entries) await collect(entry, "");
  return found;
}

// A reader gives a large folder's entries a hundred at a time.
async function childrenOf(folder) {
  const reader = folder.createReader();
  const children = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return children;
    children.push(...batch);
  }
}
