import { crc32 } from "node:zlib";
import type { Key, KeyRange } from "../../protocol/key.ts";

interface TreeNode<Value> extends KeyRange {
  readonly value: Value;
  readonly priority: number;
  /** The highest `end` in this subtree. */
  maxEnd: Key;
  left: Tree<Value>;
  right: Tree<Value>;
}

type Tree<Value> = TreeNode<Value> | undefined;

/** An interval treap: a map keyed by range that finds the ranges containing a key without visiting the others. */
export class RangeIndex<Value> {
  #root: Tree<Value>;
  #insertionCount = 0;

  get(range: KeyRange): Value | undefined {
    let node = this.#root;
    while (node && !isSameRange(range, node)) node = isBefore(range, node) ? node.left : node.right;
    return node?.value;
  }

  /** The range must not be in the index yet. */
  add({ start, end }: KeyRange, value: Value): void {
    // Balancing needs priorities that are independent of the keys, and the simulator needs them to be deterministic.
    const priority = Math.imul(crc32(String(this.#insertionCount++)), 0x9e3779b1);
    const node = { start, end, value, priority, maxEnd: end, left: undefined, right: undefined };
    const [before, after] = split(this.#root, node);
    this.#root = join(join(before, node), after);
  }

  delete(range: KeyRange): void {
    this.#root = removeRange(this.#root, range);
  }

  forEachContaining(key: Key, visit: (value: Value) => void): void {
    visitContaining(this.#root, key, visit);
  }
}

function isSameRange(a: KeyRange, b: KeyRange): boolean {
  return a.start === b.start && a.end === b.end;
}

function isBefore(a: KeyRange, b: KeyRange): boolean {
  return a.start === b.start ? a.end < b.end : a.start < b.start;
}

function setChildren<Value>(node: TreeNode<Value>, left: Tree<Value>, right: Tree<Value>): TreeNode<Value> {
  node.left = left;
  node.right = right;
  node.maxEnd = node.end;
  if (left && left.maxEnd > node.maxEnd) node.maxEnd = left.maxEnd;
  if (right && right.maxEnd > node.maxEnd) node.maxEnd = right.maxEnd;
  return node;
}

function split<Value>(tree: Tree<Value>, pivot: KeyRange): [Tree<Value>, Tree<Value>] {
  if (!tree) return [undefined, undefined];
  if (isBefore(tree, pivot)) {
    const [before, after] = split(tree.right, pivot);
    return [setChildren(tree, tree.left, before), after];
  }
  const [before, after] = split(tree.left, pivot);
  return [before, setChildren(tree, after, tree.right)];
}

function join<Value>(before: Tree<Value>, after: Tree<Value>): Tree<Value> {
  if (!before || !after) return before ?? after;
  return before.priority > after.priority
    ? setChildren(before, before.left, join(before.right, after))
    : setChildren(after, join(before, after.left), after.right);
}

function removeRange<Value>(tree: Tree<Value>, range: KeyRange): Tree<Value> {
  if (!tree) return undefined;
  if (isSameRange(range, tree)) return join(tree.left, tree.right);
  return isBefore(range, tree)
    ? setChildren(tree, removeRange(tree.left, range), tree.right)
    : setChildren(tree, tree.left, removeRange(tree.right, range));
}

function visitContaining<Value>(tree: Tree<Value>, key: Key, visit: (value: Value) => void): void {
  for (let node = tree; node && key < node.maxEnd; node = node.right) {
    visitContaining(node.left, key, visit);
    if (key < node.start) return;
    if (key < node.end) visit(node.value);
  }
}
