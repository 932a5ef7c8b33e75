// The offline file holds all its data. The served page holds only `overall`, and asks for the rest.
export const embedded = JSON.parse(document.getElementById("data").textContent);
export const { overall } = embedded;
export const isServed = !embedded.selected;

export async function ask(route, question) {
  const token = new URLSearchParams(location.search).get("token");
  document.body.dataset.waiting = Number(document.body.dataset.waiting ?? 0) + 1;
  try {
    const reply = await fetch(`${route}?${new URLSearchParams({ ...question, token })}`).catch(() => null);
    if (!reply?.ok) throw new Error("The server no longer answers this address. Start tracelamp view again, and open the one that it prints.");
    const { answer, error } = await reply.json();
    if (error) throw new Error(error);
    return answer;
  } finally {
    document.body.dataset.waiting -= 1;
  }
}

// Of several calls in flight, only the last one's result is used.
export function latestOnly(use, fail) {
  let last = null;
  return (promise) => {
    last = promise;
    return promise.then((result) => last === promise && use(result), (error) => last === promise && fail(error));
  };
}
