import { executeOperation } from "./api/client.js";
import { createConversationPage } from "./conversation/page.js";
import { getRouteParameter } from "./shell/route.js";
import { createSidebar } from "./shell/sidebar.js";
import { createSignInPage } from "./shell/signin.js";
import { restoreTheme } from "./shell/theme.js";
import { createWelcomePage } from "./shell/welcome.js";
import { renderLoadError } from "./ui/actions.js";
import { closeDialogs } from "./ui/dialog.js";
import { loadTemplates, renderTemplate } from "./ui/dom.js";
import { enableFocusRecovery } from "./ui/focus.js";
import { enableTooltips } from "./ui/tooltip.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const SESSION_QUERY = `query Session { group models }`;

/** @param {{group: string, models: string[]}} start */
function showConsole({ group, models }) {
  const shell = renderTemplate("shell");
  const sidebar = createSidebar(group);
  let pageLifetime = new AbortController();

  function showPage() {
    pageLifetime.abort();
    pageLifetime = new AbortController();
    closeDialogs();
    document.title = "Threadfold";
    const id = getRouteParameter("conversation");
    shell.page.replaceChildren(
      id ? createConversationPage(id, models, pageLifetime.signal) : createWelcomePage(),
    );
    sidebar.refreshSidebar();
  }

  shell.root.prepend(sidebar.root);
  app.replaceChildren(shell.root);
  addEventListener("hashchange", showPage);
  addEventListener("connected", () => (shell.offline.hidden = true));
  addEventListener("disconnected", async () => {
    shell.offline.hidden = false;
    // A WebSocket does not report why its handshake failed, so an HTTP request distinguishes a
    // revoked API key from a stopped server.
    if (!shell.root.isConnected) return;
    const session = await executeOperation(SESSION_QUERY).catch(() => null);
    // Another tab signed in to a different group.
    if (session && session.group !== group) location.reload();
  });
  addEventListener(
    "signedout",
    () => {
      removeEventListener("hashchange", showPage);
      pageLifetime.abort();
      for (const dialog of document.querySelectorAll("dialog")) dialog.close();
      document.title = "Threadfold";
      app.replaceChildren(createSignInPage());
    },
    { once: true },
  );
  showPage();
}

restoreTheme();
const [sessionOrError] = await Promise.all([
  executeOperation(SESSION_QUERY).catch((error) => error),
  loadTemplates(),
]);
enableTooltips();
enableFocusRecovery();
if (sessionOrError.models) showConsole(sessionOrError);
else if (sessionOrError.code === "UNAUTHENTICATED") app.replaceChildren(createSignInPage());
else app.replaceChildren(renderLoadError(sessionOrError, () => location.reload()));
