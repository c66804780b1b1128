// Scrolls a job's status into view when the job starts, and again when it meets an error or a warning.
// One observer serves every status on the page, including that of a dropped file.
let seen = [];

const summary = (status) => `${status.dataset.job} ${status.querySelectorAll(".error, .warning").length}`;

function revealNews() {
  const statuses = [...document.querySelectorAll(".status:not(:empty)")];
  statuses.find((status) => !seen.includes(summary(status)))?.scrollIntoView({ block: "nearest" });
  seen = statuses.map(summary);
}

if (!window.statusObserver) {
  window.statusObserver = new MutationObserver(revealNews);
  window.statusObserver.observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-job"] });
}
