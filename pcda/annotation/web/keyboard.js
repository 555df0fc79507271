"use strict";

/** Returns the shortcut of a keyboard event, such as "q", "Control+s" or "Shift+ArrowLeft". */
function getShortcut(event) {
  const name = getKeyName(event);
  if (event.ctrlKey || event.metaKey) return `Control+${name}`;
  return event.shiftKey && name.startsWith("Arrow") ? `Shift+${name}` : name;
}

/**
 * Returns a lowercase Latin letter, a digit or "/" for the keys that have one in the US layout.
 *
 * If the active layout produces another character there, as Cyrillic or the AZERTY digit row does,
 * the physical key position determines the name. Any other key is named by `event.key`.
 */
function getKeyName({ key, code }) {
  if (/^[a-z0-9]$/i.test(key)) return key.toLowerCase();
  if (/^Key[A-Z]$/.test(code)) return code.at(-1).toLowerCase();
  if (key === "/") return key;
  if (/^Digit\d$/.test(code)) return code.at(-1);
  return code === "Slash" && key !== "-" ? "/" : key;
}
