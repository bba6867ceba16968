/**
 * Returns a function that enqueues a task. Tasks run serially, so that a stale response never
 * overwrites a newer one. A pending task is not enqueued twice, which coalesces a burst of changes
 * into one request.
 * @param {(error: Error) => void} onError
 */
export function createQueue(onError) {
  /** @type {Set<() => unknown>} */
  const pendingTasks = new Set();
  /** @type {Promise<unknown>} */
  let tail = Promise.resolve();

  return (/** @type {() => unknown} */ task) => {
    if (!pendingTasks.has(task)) {
      pendingTasks.add(task);
      tail = tail.then(() => pendingTasks.delete(task) && task()).catch(onError);
    }
    return tail;
  };
}
