// Elements are built from nodes and strings, never from markup, so that user-supplied names cannot inject HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

/** Leaves equal text alone, which preserves a text selection and avoids repeated screen reader announcements. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const joinClasses = (flags) =>
  Object.keys(flags)
    .filter((name) => flags[name])
    .join(" ");

/** Renders `items` in `list`. Rows of unchanged items are reused, which preserves focus and clicks in progress. */
export function renderRows(list, items, createRow) {
  const previousRows = Map.groupBy(list.children, (row) => row.itemKey);
  const rows = items.map((item) => {
    const itemKey = JSON.stringify(item);
    return previousRows.get(itemKey)?.shift() ?? Object.assign(createRow(item), { itemKey });
  });
  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, index) => list.children[index] === row || list.insertBefore(row, list.children[index] ?? null));
}

let toastTimer;

export function showToast(message) {
  Object.assign(getElement("toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getElement("toast").hidden = true), 2000 + 50 * message.length);
}
