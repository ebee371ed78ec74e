// Polls the server every second, and replaces the content of the page if it has changed.

function replaceMain(html) {
  const [focused, open, legendTop] = [document.activeElement.id, byId("settings")?.open, byId("legend")?.scrollTop];
  const top = scrollY;
  document.querySelector("main").replaceWith(new DOMParser().parseFromString(html, "text/html").querySelector("main"));
  document.querySelector("noscript")?.remove(); // parsed without scripts, so it would show
  initializePage();
  if (open) byId("settings").open = true;
  if (legendTop) byId("legend").scrollTop = legendTop;
  if (focused) byId(focused)?.focus({ preventScroll: true });
  scrollTo({ top });
}

async function pollServer(version) {
  let status = "Watching for updates";
  try {
    const response = document.hidden ? null : await fetch(location.pathname);
    if (response && !response.ok) {
      status = await response.text();
    } else if (response && response.headers.get("ETag") !== version) {
      version = response.headers.get("ETag");
      replaceMain(await response.text());
    }
  } catch {
    status = "The server has stopped; this is its last page";
  }
  if (byId("status").textContent !== status) byId("status").textContent = status;
  setTimeout(pollServer, 1000, version);
}

setTimeout(pollServer, 1000);
