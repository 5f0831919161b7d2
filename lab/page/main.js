// The page: the console for a server's tables, and the playground. The address says which view is shown.
import { isServed } from "./backend.js";
import { onUnauthorized, request, setToken, token } from "./common/api.js";
import { useResource } from "./common/resource.js";
import { link, useRoute } from "./common/route.js";
import { SignIn } from "./common/sign-in.js";
import { Badge, Loaded } from "./common/widgets.js";
import { TablePage } from "./console/table.js";
import { TableList } from "./console/tables.js";
import { Playground } from "./playground/playground.js";
import { useEffect, useErrorBoundary, useState } from "./vendor/hooks.js";
import { Fragment, h, render } from "./vendor/preact.js";

/** @param {{route: Route, canWrite: boolean}} props */
function View({ route, canWrite }) {
  const [section, name] = route.path;
  const [error] = useErrorBoundary();
  if (error) return h("p", { class: "notice bad", role: "alert" }, `The page failed: ${error.message}. Reload it.`);
  if (!isServed || section === "playground") return h(Playground, { name });
  return name ? h(TablePage, { key: name, name, route, canWrite }) : h(TableList, {});
}

function App() {
  const route = useRoute();
  // Counting makes the page ask again what its token allows.
  const [sessions, setSessions] = useState(0);
  const [refusals, setRefusals] = useState(0);
  useEffect(() => onUnauthorized(() => setRefusals((count) => count + 1)), []);
  /** @type {Resource<{can_write: boolean}>} */
  const access = useResource(
    `access ${sessions}`,
    async (signal) => (isServed ? request("v1/access", { signal }) : { can_write: false }),
    { revision: String(refusals) },
  );
  /** @param {string} given */
  function changeToken(given) {
    setToken(given);
    setSessions(sessions + 1);
  }

  const [section, name] = route.path;
  const isPlayground = !isServed || section === "playground";
  useEffect(() => {
    document.title = `${isPlayground ? "Playground" : (name ?? "Tables")} · retide`;
  }, [isPlayground, name]);
  /** @param {string} label @param {string} target @param {boolean} isCurrent */
  const tab = (label, target, isCurrent) =>
    h("a", { href: link([target]), "aria-current": isCurrent && "page" }, label);
  return h(
    Fragment,
    null,
    h(
      "header",
      { class: "top" },
      h(
        "a",
        { class: "brand", href: link([]) },
        h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
        "retide",
      ),
      h(
        "nav",
        { "aria-label": "Sections" },
        isServed && tab("Tables", "tables", !isPlayground),
        tab("Playground", "playground", isPlayground),
      ),
      isServed &&
        access.data &&
        h(
          "div",
          { class: "session" },
          !access.data.can_write && h(Badge, { tone: "plain" }, "read-only"),
          token() && h("button", { class: "quiet", onClick: () => changeToken("") }, "Sign out"),
        ),
    ),
    h(
      "main",
      null,
      access.error?.status === 401
        ? h(SignIn, { onToken: changeToken })
        : Loaded(access, ({ can_write }) => h(View, { route, canWrite: can_write })),
    ),
  );
}

render(h(App, null), /** @type {HTMLElement} */ (document.getElementById("app")));
