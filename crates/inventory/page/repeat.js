// Runs the page's watch and its polls, but only while the tab is visible.

/**
 * Calls `task` again and again. When the tab is hidden, the task's signal is aborted, and when the tab is shown again,
 * the task runs at once.
 * @param {(signal: AbortSignal) => Promise<number | null>} task It returns the milliseconds until its next run, or
 *   null if it should not run until it is restarted.
 * @returns {() => Promise<void>} A function that starts the task, after aborting a run that is in progress.
 */
export function repeatWhileVisible(task) {
  let running = new AbortController();
  let timer = 0;

  async function restart() {
    running.abort();
    clearTimeout(timer);
    if (document.hidden) return;
    running = new AbortController();
    const { signal } = running;
    const delay = await task(signal);
    if (delay !== null && !signal.aborted) timer = setTimeout(restart, delay);
  }

  document.addEventListener("visibilitychange", restart);
  return restart;
}
