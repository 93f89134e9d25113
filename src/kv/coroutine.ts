/**
 * A computation that rarely waits. An async function would cost every log entry a microtask and return a promise to its
 * caller; a coroutine runs synchronously until it yields a promise.
 */
export type Coroutine<T> = Generator<Promise<unknown>, T, unknown>;

export function* awaitPromise<T>(promise: Promise<T>): Coroutine<T> {
  return (yield promise) as T;
}

export function runCoroutine<T>(coroutine: Coroutine<T>): T | Promise<T> {
  const step = coroutine.next();
  return step.done ? step.value : resumeAsync(coroutine, step.value);
}

async function resumeAsync<T>(coroutine: Coroutine<T>, pending: Promise<unknown>): Promise<T> {
  for (;;) {
    const step = coroutine.next(await pending);
    if (step.done) return step.value;
    pending = step.value;
  }
}
