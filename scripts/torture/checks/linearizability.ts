import type { TransactionCall, Values } from "../history.ts";

/** Beyond this many states the search aborts and reports a violation. A history passes only if an order is found. */
const MAX_STATES = 5_000_000;

/**
 * Searches for a total order of the calls that respects real time and explains every result, starting from absent keys
 * (Wing and Gong's algorithm, with memoized states). Returns a message if there is no such order.
 */
export function checkLinearizable(history: readonly TransactionCall[]): string[] {
  const relevantCalls = selectRelevantCalls(history).sort((a, b) => a.startMs - b.startMs);
  const completedCalls = relevantCalls.filter(isCompleted);
  const unknownCalls = relevantCalls.filter((call) => !isCompleted(call));
  const isLinearized = completedCalls.map(() => false);
  /** Maps the linearized calls and the state to the bit masks of unknown calls that were used to reach them. */
  const visitedMasks = new Map<string, bigint[]>();
  let stateCount = 0;
  let deepest: { depth: number; blockedCall: TransactionCall; state: Values } | undefined;

  /**
   * Returns false if this state was already reached with a subset of `usedUnknownMask`. An unknown call need never take
   * effect, so that earlier visit had every option that this one has.
   */
  function markVisited(state: Values, usedUnknownMask: bigint): boolean {
    const presentEntries = Object.entries(state).filter(([, value]) => value !== null);
    const signature = isLinearized.map(Number).join("") + JSON.stringify(presentEntries.sort());
    const earlierMasks = visitedMasks.getOrInsert(signature, []);
    if (earlierMasks.some((other) => (other & usedUnknownMask) === other)) return false;
    earlierMasks.push(usedUnknownMask);
    return true;
  }

  function searchOrder(state: Values, usedUnknownMask: bigint, depth: number): boolean {
    if (depth === completedCalls.length) return true;
    if (++stateCount >= MAX_STATES || !markVisited(state, usedUnknownMask)) return false;

    // The next call in the order must have started before the first pending call completed.
    const pendingCalls = completedCalls.filter((_, index) => !isLinearized[index]);
    const firstToComplete = pendingCalls.reduce((first, call) => (call.endMs < first.endMs ? call : first));
    if (!deepest || depth > deepest.depth) {
      const next = applyCall(state, firstToComplete);
      const reader = next && findStaleReader(state, next, firstToComplete, pendingCalls);
      deepest = reader
        ? { depth, blockedCall: reader, state: next }
        : { depth, blockedCall: firstToComplete, state };
    }
    const candidates = pendingCalls.filter((call) => call.startMs <= firstToComplete.endMs);
    const validSteps = candidates.flatMap((call) => {
      const next = applyCall(state, call);
      return next && !findStaleReader(state, next, call, pendingCalls) ? [{ call, next }] : [];
    });
    const linearize = ({ call, next }: (typeof validSteps)[number]): boolean => {
      const index = completedCalls.indexOf(call);
      isLinearized[index] = true;
      const isFound = searchOrder(next, usedUnknownMask, depth + 1);
      isLinearized[index] = false;
      return isFound;
    };
    // A valid call that leaves `state` unchanged can be moved here from any later position, so no other needs trying.
    const readOnlyStep = validSteps.find(({ next }) => next === state);
    if (readOnlyStep) return linearize(readOnlyStep);
    if (validSteps.sort((a, b) => a.call.endMs - b.call.endMs).some(linearize)) return true;
    return unknownCalls.some((call, index) => {
      const bit = 1n << BigInt(index);
      const next =
        usedUnknownMask & bit || call.startMs > firstToComplete.endMs ? undefined : applyCall(state, call);
      return (
        next !== undefined &&
        !findStaleReader(state, next, call, pendingCalls) &&
        searchOrder(next, usedUnknownMask | bit, depth)
      );
    });
  }

  if (searchOrder({}, 0n, 0)) return [];
  const summary =
    stateCount >= MAX_STATES ? `the search for an order exceeded ${MAX_STATES} states` : "not linearizable";
  return [
    `${summary}: after ${JSON.stringify(deepest?.state)}, nothing explains ${JSON.stringify(deepest?.blockedCall)}`,
  ];
}

const isCompleted = (call: TransactionCall): boolean => call.outcome.kind === "completed";

function matchesState(state: Values, values: Values): boolean {
  return Object.entries(values).every(([key, value]) => (state[key] ?? null) === value);
}

/** Returns the state after the call, or undefined if the call's result is inconsistent with `state`. */
function applyCall(state: Values, { request, outcome }: TransactionCall): Values | undefined {
  const succeeds = matchesState(state, request.expected);
  if (outcome.kind === "completed") {
    if (outcome.result.succeeded !== succeeds || !matchesState(state, outcome.result.values))
      return undefined;
  } else if (!succeeds) return undefined;
  return succeeds && Object.keys(request.writes).length > 0 ? { ...state, ...request.writes } : state;
}

/**
 * Finds a pending call that read a value which `writer` overwrites. No value is written twice, so such a call could
 * never be linearized afterwards.
 */
function findStaleReader(
  state: Values,
  next: Values,
  writer: TransactionCall,
  pendingCalls: readonly TransactionCall[],
): TransactionCall | undefined {
  const replacedEntries = Object.entries(state).filter(
    ([key, value]) => value !== null && next[key] !== value,
  );
  const readsReplaced = ({ outcome }: TransactionCall) =>
    outcome.kind === "completed" &&
    replacedEntries.some(([key, value]) => outcome.result.values[key] === value);
  return pendingCalls.find((call) => call !== writer && readsReplaced(call));
}

/**
 * Each call with an unknown outcome doubles the search space, so those whose written values no call read or expected
 * are dropped. Unknown deletes are kept, because an absent key does not identify the call that deleted it.
 */
function selectRelevantCalls(history: readonly TransactionCall[]): TransactionCall[] {
  const observedValues = new Set(
    history.flatMap(({ request, outcome }) => [
      ...Object.values(request.expected),
      ...(outcome.kind === "completed" ? Object.values(outcome.result.values) : []),
    ]),
  );
  return history.filter(({ request, outcome }) =>
    outcome.kind === "unknown"
      ? Object.values(request.writes).some((value) => value === null || observedValues.has(value))
      : outcome.kind === "completed",
  );
}
