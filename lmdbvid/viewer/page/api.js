// Asking the server, and noticing when it has stopped or its pack has changed.

// It sends "lost" when the server does not answer, and "changed" when it has opened a newer pack.
export const connection = new EventTarget();

let opened = ""; // which state of the pack the page lists

// `at` is the number or the tag of a version. Without it, the server chooses.
export async function openPack(at) {
  opened = "";
  const pack = await ask("pack", { at });
  opened = pack.opened;
  return pack;
}

export function address(what, parameters = {}) {
  return `${what}?${new URLSearchParams({ ...parameters, opened })}`;
}

export async function ask(what, parameters = {}, signal = undefined) {
  let response, answer;
  try {
    response = await fetch(address(what, parameters), { signal });
    answer = await response.json();
  } catch {
    signal?.throwIfAborted();
    connection.dispatchEvent(new Event("lost"));
    throw new DOMException("The server does not answer.", "AbortError");
  }
  signal?.throwIfAborted();
  if (response.status === 409) {
    connection.dispatchEvent(new Event("changed"));
    throw new DOMException(answer.error, "AbortError");
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// For `catch`. Work that was aborted has been replaced, or has been reported through `connection`.
export function unlessAborted(report) {
  return (error) => {
    if (error.name !== "AbortError") report(error.message);
  };
}
