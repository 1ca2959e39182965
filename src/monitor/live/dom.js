// Changes the document as little as it can, which keeps a selection and spares screen readers.
// Text from the server is only ever set as text, never parsed as markup.
/* exported find, instance, setText, arrange, holdsSelection */

/** @param {string} selector @param {ParentNode} within */
const find = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @param {string} id */
const instance = (id) => document.importNode(/** @type {HTMLTemplateElement} */ (find(`#${id}`)).content, true);

/** Replaces only the part that differs. @param {Element} element @param {string} raw */
function setText(element, raw) {
  const node = element.firstChild instanceof Text ? element.firstChild : element.appendChild(new Text());
  const [old, text] = [node.data, visible(raw)];
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

/** @param {Node} node */
function holdsSelection(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/**
 * Makes these the children. One that is moved loses its selection and focus, so the others move around such a one.
 * @param {Element} parent @param {Element[]} children
 */
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children].filter((child) => !wanted.has(child))) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    const isAhead = next && next.compareDocumentPosition(child) === Node.DOCUMENT_POSITION_FOLLOWING;
    const isInUse = child === document.activeElement || holdsSelection(child);
    if (child === next || (isAhead && isInUse)) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
