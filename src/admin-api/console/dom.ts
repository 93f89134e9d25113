/** Strings always become text nodes, so a key or a value cannot inject markup. */
export type Child = Node | string | false | null | undefined;

export interface Attributes {
  readonly onclick?: () => void;
  readonly [name: string]: string | number | boolean | undefined | (() => void);
}

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement<Tag extends keyof SVGElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function createButton(
  label: string,
  onclick: () => void,
  attributes: Attributes = {},
): HTMLButtonElement {
  return el("button", { type: "button", onclick, ...attributes }, label);
}

export function createTable(headings: readonly string[], rows: readonly (readonly Child[])[]): HTMLElement {
  const createCells = (row: readonly Child[]) =>
    row.map((cell, index) => el("td", { "data-label": headings[index] }, cell));
  return el(
    "table",
    { class: "responsive-table" },
    el("thead", {}, el("tr", {}, ...headings.map((heading) => el("th", {}, heading)))),
    el("tbody", {}, ...rows.map((row) => el("tr", {}, ...createCells(row)))),
  );
}

export function createNotice(severity: "bad" | "warn" | "quiet", ...children: Child[]): HTMLElement {
  return el(
    "p",
    { class: `notice ${severity}`, role: severity === "bad" ? "alert" : undefined },
    ...children,
  );
}

/**
 * Updates `parent` to contain `children`. Reuses existing elements, to preserve focus, selection and scroll position.
 */
export function renderChildren(parent: Element, ...children: Child[]): void {
  const nextNodes = toNodes(children);
  nextNodes.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (current.nodeName !== next.nodeName) current.replaceWith(next);
    else if (current instanceof Element && next instanceof Element) patchElement(current, next);
    else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > nextNodes.length) parent.lastChild?.remove();
}

function patchElement(current: Element, next: Element): void {
  for (const name of current.getAttributeNames()) if (!next.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  if (current instanceof HTMLElement && next instanceof HTMLElement) current.onclick = next.onclick;
  renderChildren(current, ...next.childNodes);
}

function populateElement<Target extends HTMLElement | SVGElement>(
  element: Target,
  attributes: Attributes,
  children: Child[],
): Target {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...toNodes(children));
  return element;
}

function toNodes(children: Child[]): Node[] {
  return children.flatMap((child) => (typeof child === "string" ? new Text(child) : child || []));
}
