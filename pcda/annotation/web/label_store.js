"use strict";

// A label is a class name, "unknown", or one of these two. Both give an empty cell in the table.
const OPEN = null;
const SKIPPED = "";

/**
 * The labels of the embedded table, overlaid with the edits that localStorage holds for this page.
 *
 * The stored state is:
 * - `tableId` and `revision`: the page that wrote it. An older revision may not modify it.
 * - `edits`: by scan ID, the current `label`, and the scan's cell in the embedded table
 *   (`tableCell`), in the last download (`downloadedCell`), and in the last download that the user
 *   confirmed (`savedCell`).
 * - `history`: the undo stack, as pairs of scan ID and previous label.
 * - `restorable`: by scan ID, labels that were downloaded but are missing from the table.
 */
class LabelStore {
  constructor({ tableId, revision, classes, scans }) {
    this.key = `pcda-label:${location.pathname}`;
    this.revision = revision;
    this.scanById = new Map(scans.map((scan) => [scan.id, scan]));
    this.validLabels = new Set([OPEN, SKIPPED, "unknown", ...classes.map(({ name }) => name)]);
    this.isOutdated = false;
    this.overriddenCount = 0;
    const stored = this.readState();
    const empty = { tableId, revision, edits: {}, history: [], restorable: {} };
    this.state = stored?.tableId === tableId ? stored : empty;
    if (this.state.revision !== revision) this.rebaseEdits();
    this.writeState();
  }

  readState() {
    try {
      return JSON.parse(localStorage.getItem(this.key));
    } catch {
      return null; // `writeState` reports that storage is unavailable.
    }
  }

  writeState() {
    try {
      localStorage.setItem(this.key, JSON.stringify(this.state));
      this.isPersistent = true;
    } catch {
      this.isPersistent = false;
    }
  }

  /** Loads the changes of other tabs, or sets `isOutdated` if one has opened another revision. */
  refreshState() {
    const stored = this.isPersistent && this.readState();
    if (!stored) return;
    if (stored.revision === this.revision) this.state = stored;
    else this.isOutdated = true;
  }

  /** Calls `mutate` on the latest state and stores the result, unless this page is outdated. */
  updateState(mutate) {
    this.refreshState();
    if (this.isOutdated) return;
    mutate(this.state);
    this.writeState();
  }

  /**
   * Transfers the edits of an earlier revision to this revision's table.
   *
   * An edit is kept only if it was never downloaded and the cell was not changed elsewhere. A
   * download that was never moved is indistinguishable from labels that the user deleted from the
   * table, so such labels become restorable instead of being applied or lost.
   */
  rebaseEdits() {
    const { edits, restorable } = this.state;
    for (const scan of this.scanById.values()) {
      const edit = edits[scan.id];
      delete edits[scan.id];
      if (scan.label) delete restorable[scan.id];
      if (!edit) continue;
      const cell = edit.label ?? "";
      if (cell && cell === scan.label) continue;
      const isPending = cell !== edit.downloadedCell && this.validLabels.has(edit.label);
      const isCellUnchanged = [edit.tableCell, edit.downloadedCell].includes(scan.label);
      if (cell === scan.label || (isPending && isCellUnchanged)) this.setLabel(scan, edit.label);
      else if (scan.label === edit.tableCell) restorable[scan.id] = edit.label;
      else if (cell) this.overriddenCount += 1;
    }
    this.state.history = this.state.history.filter(
      ([id, label]) => this.scanById.has(id) && edits[id] && this.validLabels.has(label),
    );
    this.state.revision = this.revision;
  }

  getLabel(scan) {
    const edit = this.state.edits[scan.id];
    return edit ? edit.label : scan.label || OPEN;
  }

  setLabel(scan, label) {
    const initial = { tableCell: scan.label, downloadedCell: scan.label, savedCell: scan.label };
    this.state.edits[scan.id] = { ...initial, ...this.state.edits[scan.id], label };
    delete this.state.restorable[scan.id];
  }

  assignLabel(scan, label) {
    this.updateState(({ history }) => {
      history.push([scan.id, this.getLabel(scan)]);
      this.setLabel(scan, label);
    });
  }

  /** Returns the scan that `undoAssignment` would revert, or undefined. */
  getLastAssignedScan() {
    return this.scanById.get(this.state.history.at(-1)?.[0]);
  }

  /** Reverts the last assignment, and returns its scan. */
  undoAssignment() {
    let scan;
    this.updateState(({ history }) => {
      scan = this.getLastAssignedScan();
      if (scan) this.setLabel(scan, history.pop()[1]);
    });
    return scan;
  }

  listEditedScans() {
    return [...this.scanById.values()].filter(({ id }) => this.state.edits[id]);
  }

  listUnsavedScans() {
    return this.listEditedScans().filter(({ id }) => {
      const { label, downloadedCell, savedCell } = this.state.edits[id];
      return (label ?? "") !== savedCell || downloadedCell !== savedCell;
    });
  }

  discardUnsavedLabels() {
    this.updateState(({ edits, history }) => {
      for (const scan of this.listUnsavedScans()) {
        const { savedCell } = edits[scan.id];
        if (savedCell === scan.label) delete edits[scan.id];
        else Object.assign(edits[scan.id], { label: savedCell || OPEN, downloadedCell: savedCell });
      }
      history.length = 0;
    });
  }

  recordDownload() {
    this.updateState(({ edits }) => {
      for (const { id } of this.listEditedScans()) edits[id].downloadedCell = edits[id].label ?? "";
    });
  }

  /** A page cannot detect a blocked or canceled download, so only the user can confirm one. */
  confirmDownload() {
    this.updateState(({ edits }) => {
      for (const { id } of this.listEditedScans()) edits[id].savedCell = edits[id].downloadedCell;
    });
  }

  listRestorableScans() {
    const isRestorable = ({ id }) => this.validLabels.has(this.state.restorable[id]);
    return [...this.scanById.values()].filter(isRestorable);
  }

  restoreLabels() {
    this.updateState(({ restorable }) => {
      for (const scan of this.listRestorableScans()) this.setLabel(scan, restorable[scan.id]);
    });
  }

  dismissRestorableLabels() {
    this.updateState((state) => (state.restorable = {}));
  }
}
