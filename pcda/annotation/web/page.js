"use strict";

// File and class names are user input. They enter the DOM only as textContent, title or value.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const { scans } = data;
const CLASS_KEYS = [..."1234567890"];
const PREDICTION_KEYS = [..."qwe"];
const ORIGIN_TEXT = { source: "from the source", table: "your label" };
const DEBOUNCE_MS = 300;
const ROTATION_STEP = Math.PI / 12;
const ZOOM_STEP = 0.85;
// The index after the last scan shows the completion message, where no label can be assigned.
const END_INDEX = scans.length;

const store = new LabelStore(data);
const exampleByClass = new Map(data.classes.map(({ name, example }) => [name, example]));
const [viewer, exampleViewer] = createViewers();
const controls = new THREE.OrbitControls(viewer.camera, viewer.canvas);
const classButtons = data.classes.map(createClassButton);
const predictionButtons = PREDICTION_KEYS.map(createPredictionButton);
const labelButtons = [...classButtons, ...predictionButtons, getElement("unknown"), getElement("skip")];
const markers = scans.map(createMarker);
const searchInput = getElement("search");
let currentIndex = 0;

// Construction

function createViewers() {
  try {
    return [new Viewer(getElement("scan"), 4.7), new Viewer(getElement("example"), 3.9)];
  } catch (error) {
    getElement("no-webgl").hidden = false;
    throw error;
  }
}

function instantiateTemplate(templateId, parentId) {
  const element = getElement(templateId).content.firstElementChild.cloneNode(true);
  return getElement(parentId).appendChild(element);
}

function createClassButton({ name, example }) {
  const button = instantiateTemplate("class-template", "classes");
  button.value = button.title = button.querySelector(".name").textContent = name;
  button.querySelector("canvas").hidden = !example;
  return button;
}

function createPredictionButton(key) {
  const button = instantiateTemplate("prediction-template", "predictions");
  button.querySelector("kbd").textContent = key.toUpperCase();
  return button;
}

function createMarker(scan, index) {
  const marker = getElement("markers").appendChild(document.createElement("button"));
  marker.classList.toggle("validation", scan.isValidation);
  marker.onclick = () => goToScan(index);
  return marker;
}

// Rendering

function getStatus(scan) {
  const label = store.getLabel(scan);
  if (label === OPEN) return "open";
  return label === SKIPPED ? "skipped" : "labelled";
}

function formatLabel(scan) {
  return store.getLabel(scan) || getStatus(scan);
}

function countScans(status) {
  return scans.filter((scan) => getStatus(scan) === status).length;
}

/** Derives all text and button states from `store` and `currentIndex`. */
function renderPage() {
  renderScanDetails(scans[currentIndex]);
  renderProgress();
  renderNotices();
  renderExample();
}

function renderScanDetails(scan) {
  const label = scan ? store.getLabel(scan) : OPEN;
  getElement("finished").hidden = Boolean(scan);
  getElement("stage").classList.toggle("finished", !scan);
  getElement("validation-note").hidden = !scan?.isValidation;
  for (const button of labelButtons) button.disabled = !scan;
  for (const button of [...classButtons, getElement("unknown")]) {
    button.setAttribute("aria-pressed", button.value === label);
  }
  predictionButtons.forEach((button, rank) => {
    const [name, probability] = scan?.predictions[rank] ?? ["", 0];
    button.hidden = !name;
    button.value = button.title = button.querySelector(".name").textContent = name;
    button.querySelector(".probability").textContent = `${Math.round(100 * probability)}%`;
    button.style.setProperty("--probability", `${100 * probability}%`);
  });
  if (!scan) return;
  getElement("position").textContent = `Scan ${currentIndex + 1} of ${scans.length}`;
  getElement("label").textContent = label === OPEN ? "" : formatLabel(scan);
  getElement("label").dataset.status = getStatus(scan);
  getElement("size").textContent = scan.size;
  getElement("file").textContent = getElement("file").title = data.table.rows[scan.rows[0]][0];
}

function renderProgress() {
  const counts = ["labelled", "skipped", "open"].map((status) => `${countScans(status)} ${status}`);
  getElement("progress").textContent = counts.join(" · ");
  const unsavedCount = store.listUnsavedScans().length;
  getElement("unsaved").textContent = unsavedCount ? `${unsavedCount} not saved` : "";
  getElement("discard").hidden = !unsavedCount;
  getElement("save-reminder").hidden = !unsavedCount;

  const lastScan = store.getLastAssignedScan();
  getElement("undo").disabled = !lastScan;
  getElement("last-label").textContent = lastScan
    ? `Scan ${scans.indexOf(lastScan) + 1} → ${formatLabel(lastScan)}`
    : "";
  getElement("previous").disabled = currentIndex === 0;
  getElement("next").disabled = currentIndex >= scans.length - 1;
  markers.forEach((marker, index) => {
    marker.dataset.status = getStatus(scans[index]);
    marker.title = `Scan ${index + 1}: ${formatLabel(scans[index])}`;
    marker.setAttribute("aria-current", index === currentIndex);
  });
}

function renderNotices() {
  const restorableCount = store.listRestorableScans().length;
  getElement("restorable").hidden = !restorableCount;
  getElement("restorable-count").textContent = restorableCount;
  getElement("overridden").hidden = !store.overriddenCount;
  getElement("no-storage").hidden = store.isPersistent;
  if (store.isOutdated && !getElement("outdated").open) {
    getElement("download").close();
    getElement("outdated").showModal();
  }
}

/** Shows the example of `className`, which defaults to the scan's label or top prediction. */
function renderExample(className) {
  const scan = scans[currentIndex];
  if (scan) className ||= store.getLabel(scan) || scan.predictions[0]?.[0];
  const example = scan && exampleByClass.get(className);
  getElement("comparison").classList.toggle("visible", Boolean(example));
  if (!example) return;
  getElement("example-name").textContent = className;
  getElement("example-origin").textContent = ORIGIN_TEXT[example.origin];
  getElement("example-size").textContent = example.size;
  exampleViewer.setViewDirection(viewer.camera.position);
  exampleViewer.showPoints(example.points);
}

/** Renders thumbnails when they scroll into view, so that a page with many classes loads fast. */
function renderThumbnails(entries, observer) {
  for (const { target: button, isIntersecting } of entries) {
    const example = exampleByClass.get(button.value);
    if (!isIntersecting || !example) continue;
    const canvas = button.querySelector("canvas");
    exampleViewer.setViewDirection(DEFAULT_VIEW_DIRECTION);
    exampleViewer.showPoints(example.points);
    canvas.getContext("2d").drawImage(exampleViewer.canvas, 0, 0, canvas.width, canvas.height);
    observer.unobserve(button);
  }
  renderExample();
}

// Actions

function goToScan(index) {
  currentIndex = index;
  filterClasses("");
  renderPage();
  if (index === END_INDEX) return;
  controls.reset();
  viewer.showPoints(scans[index].points);
  getElement("markers").scrollTop = markers[index].offsetTop - markers[0].offsetTop;
}

/** Goes to the first open scan from `startIndex`, wrapping around, or else to `END_INDEX`. */
function goToOpenScan(startIndex) {
  const indices = scans.map((_, offset) => (startIndex + offset) % scans.length);
  goToScan(indices.find((index) => store.getLabel(scans[index]) === OPEN) ?? END_INDEX);
}

function assignLabel(label) {
  if (currentIndex === END_INDEX) return;
  store.assignLabel(scans[currentIndex], label);
  goToOpenScan(currentIndex + 1);
}

function undoAssignment() {
  const scan = store.undoAssignment();
  goToScan(scan ? scans.indexOf(scan) : currentIndex);
}

function discardUnsavedLabels() {
  if (!confirm(`Discard ${store.listUnsavedScans().length} unsaved label(s)?`)) return;
  store.discardUnsavedLabels();
  goToOpenScan(0);
}

/** Downloads the table, unless `pcda label` has replaced this page and its table in the meantime. */
async function saveTable() {
  getElement("save").disabled = true;
  const revision = await fetchCurrentRevision();
  getElement("save").disabled = false;
  if (revision && revision !== data.revision) store.isOutdated = true;
  store.recordDownload();
  renderPage();
  if (store.isOutdated) return;
  downloadFile(data.table.name, formatTable(data, store));
  const hasEdits = store.listEditedScans().length > 0;
  getElement("download-edited").hidden = getElement("confirm-download").hidden = !hasEdits;
  getElement("download-unedited").hidden = hasEdits;
  getElement("download").showModal();
}

/** Shows the classes whose names contain `text`. Digits are shortcuts only while it is empty. */
function filterClasses(text) {
  searchInput.value = text;
  const query = getSearchQuery();
  for (const button of classButtons) button.hidden = !button.value.toLowerCase().includes(query);
  const bestMatch = findBestMatch();
  classButtons.forEach((button, index) => {
    const key = query ? button === bestMatch && "↵" : CLASS_KEYS[index];
    button.querySelector("kbd").textContent = key || "";
  });
}

function getSearchQuery() {
  return searchInput.value.trim().toLowerCase();
}

function findBestMatch() {
  const query = getSearchQuery();
  const matches = query ? classButtons.filter((button) => !button.hidden) : [];
  return (
    matches.find((button) => button.value.toLowerCase() === query) ??
    matches.find((button) => button.value.toLowerCase().startsWith(query)) ??
    matches[0]
  );
}

// Events

/** Ignores the second click of a double click or double tap, which would label an unseen scan. */
function handleLabelClick({ currentTarget: button, detail: clickCount }) {
  if (clickCount > 1 || button.hasAttribute("aria-disabled")) return;
  assignLabel(button.value);
  button.setAttribute("aria-disabled", true);
  setTimeout(() => button.removeAttribute("aria-disabled"), DEBOUNCE_MS);
}

function handleSearchKey({ key, isComposing }) {
  if (isComposing) return;
  if (key === "Escape") filterClasses("");
  else if (key === "Enter" && findBestMatch()) assignLabel(findBestMatch().value);
  else return;
  searchInput.blur();
}

const VIEW_SHORTCUTS = new Map([
  ["Shift+ArrowLeft", () => controls.rotateLeft(-ROTATION_STEP)],
  ["Shift+ArrowRight", () => controls.rotateLeft(ROTATION_STEP)],
  ["Shift+ArrowUp", () => controls.rotateUp(-ROTATION_STEP)],
  ["Shift+ArrowDown", () => controls.rotateUp(ROTATION_STEP)],
  ["+", () => controls.dollyIn(ZOOM_STEP)],
  ["=", () => controls.dollyIn(ZOOM_STEP)],
  ["-", () => controls.dollyOut(ZOOM_STEP)],
  ["r", () => controls.reset()],
  ["ArrowLeft", () => getElement("previous").click()],
  ["ArrowRight", () => getElement("next").click()],
]);
// Unlike the view shortcuts, these do not repeat while a key is held.
const EDIT_SHORTCUTS = new Map([
  ...CLASS_KEYS.map((key, index) => [key, () => assignButtonLabel(classButtons[index])]),
  ...PREDICTION_KEYS.map((key, rank) => [key, () => assignButtonLabel(predictionButtons[rank])]),
  ["u", () => assignLabel("unknown")],
  ["s", () => assignLabel(SKIPPED)],
  ["z", undoAssignment],
  ["Control+z", undoAssignment],
  ["Control+s", () => getElement("save").click()],
  ["/", () => searchInput.focus()],
]);

function assignButtonLabel(button) {
  if (button && !button.hidden) assignLabel(button.value);
}

function handleKey(event) {
  // A held Enter would otherwise click the focused button repeatedly.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.altKey || document.querySelector("dialog[open]")) return;
  const shortcut = getShortcut(event);
  if (event.target === searchInput && shortcut !== "Control+s") return handleSearchKey(event);
  if (!VIEW_SHORTCUTS.has(shortcut) && !EDIT_SHORTCUTS.has(shortcut)) return;
  event.preventDefault();
  VIEW_SHORTCUTS.get(shortcut)?.();
  if (!event.repeat) EDIT_SHORTCUTS.get(shortcut)?.();
}

function handleStorageChange({ key }) {
  if (key !== store.key) return;
  store.refreshState();
  if (currentIndex === END_INDEX) goToOpenScan(0);
  else renderPage();
}

for (const button of labelButtons) {
  button.onclick = handleLabelClick;
  button.onpointerenter = button.onfocus = () => renderExample(button.value);
  button.onpointerleave = button.onblur = () => renderExample();
}
getElement("undo").onclick = undoAssignment;
getElement("previous").onclick = () => goToScan(currentIndex - 1);
getElement("next").onclick = () => goToScan(currentIndex + 1);
getElement("save").onclick = saveTable;
getElement("discard").onclick = discardUnsavedLabels;
getElement("confirm-download").onclick = () => {
  store.confirmDownload();
  renderPage();
};
getElement("restore").onclick = () => {
  store.restoreLabels();
  goToOpenScan(0);
};
getElement("dismiss").onclick = () => {
  store.dismissRestorableLabels();
  renderPage();
};
getElement("reload").onclick = () => location.reload();
getElement("outdated").onclose = renderNotices; // Reopens the dialog after Escape.
getElement("scan").ondblclick = () => controls.reset();
searchInput.oninput = () => filterClasses(searchInput.value);
addEventListener("keydown", handleKey);
addEventListener("storage", handleStorageChange);
// A clicked button would keep the focus, and Space would then assign its class to the next scan.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
addEventListener("beforeunload", (event) => {
  if (!store.isPersistent && store.listUnsavedScans().length) event.preventDefault();
});
Object.assign(controls, { minDistance: 0.5, maxDistance: 12 });
controls.addEventListener("change", () => {
  viewer.renderFrame();
  exampleViewer.setViewDirection(viewer.camera.position);
  exampleViewer.renderFrame();
});

for (const element of document.querySelectorAll(".directory")) {
  element.textContent = getPageDirectory();
}
getElement("comparison").hidden = !data.classes.some(({ example }) => example);
const thumbnailObserver = new IntersectionObserver(renderThumbnails);
for (const button of classButtons) thumbnailObserver.observe(button);
goToOpenScan(0);
