"use strict";

const LABEL_COLUMN = 1;
const REVISION_TIMEOUT_MS = 3000;
const BYTE_ORDER_MARK = "\ufeff";

/** Returns the embedded table as CSV. Only the label cells of edited scans differ from it. */
function formatTable({ table, classes }, store) {
  const cellByLabel = new Map(classes.map(({ name, cell }) => [name, cell]));
  const rows = table.rows.map((cells) => [...cells]);
  for (const scan of store.listEditedScans()) {
    const label = store.getLabel(scan) ?? "";
    for (const row of scan.rows) rows[row][LABEL_COLUMN] = cellByLabel.get(label) ?? label;
  }
  const lines = [table.columns, ...rows].map((cells) => cells.map(quoteCell).join(table.separator));
  const text = `${lines.join("\r\n")}\r\n`;
  // Excel decodes a CSV file as UTF-8 only if it starts with a byte order mark.
  return /[^\0-\x7f]/.test(text) ? BYTE_ORDER_MARK + text : text;
}

function quoteCell(cell) {
  return /^ |[",;\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function downloadFile(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = name;
  link.click();
}

/**
 * Resolves to the revision of this page's file as it is now, or to null if it does not load.
 *
 * A file: URL cannot be fetched, but it can be framed. The first script of page.html responds.
 */
function fetchCurrentRevision() {
  const frame = Object.assign(document.createElement("iframe"), { hidden: true });
  const listeners = new AbortController();
  return new Promise((resolve) => {
    const handleMessage = ({ source, data }) => source === frame.contentWindow && resolve(data);
    addEventListener("message", handleMessage, { signal: listeners.signal });
    setTimeout(resolve, REVISION_TIMEOUT_MS, null);
    frame.src = `?revision=${Date.now()}`; // The timestamp bypasses the cache.
    document.body.append(frame);
  }).finally(() => {
    listeners.abort();
    frame.remove();
  });
}

/** Returns the directory of this page, which stays correct when that directory is copied. */
function getPageDirectory() {
  if (location.protocol !== "file:") return "the directory in which pcda label wrote this page";
  let path = location.pathname.slice(0, location.pathname.lastIndexOf("/")) || "/";
  try {
    path = decodeURIComponent(path);
  } catch {
    // A path that is not UTF-8 stays percent-encoded.
  }
  if (location.host) path = `//${location.host}${path}`;
  const isWindowsPath = /^(\/[a-z]:|\/\/)/i.test(path);
  return isWindowsPath ? path.replace(/^\/(?=[a-z]:)/i, "").replaceAll("/", "\\") : path;
}
