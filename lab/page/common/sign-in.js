// Asks for the server's token. The view that was asked for stays in the address, and is shown afterwards.
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { request } from "./api.js";
import { Notice } from "./widgets.js";

const WRONG = "That token is not right.";

/** @param {{onToken: (token: string) => void}} props */
export function SignIn({ onToken }) {
  const [problem, setProblem] = useState("");
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useEffect(() => input.current?.focus(), []);

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    const bearer = input.current?.value.trim() ?? "";
    // A token has only these characters, and a header could not carry some of the others.
    if (!/^[!-~]+$/.test(bearer)) return setProblem(WRONG);
    try {
      await request("v1/access", { bearer });
      onToken(bearer);
    } catch (thrown) {
      const error = /** @type {Failure} */ (thrown);
      setProblem(error.status === 401 ? WRONG : error.message);
    }
  }
  return h(
    "form",
    { class: "card sign-in", onSubmit: submit },
    h("h1", null, "Sign in"),
    h(
      "p",
      { class: "soft" },
      "This server needs its token, or its read-only token. This tab keeps it until it is closed.",
    ),
    h(
      "label",
      { class: "field" },
      h("span", null, "Token"),
      h("input", { ref: input, type: "password", required: true }),
    ),
    problem && h(Notice, { tone: "bad" }, problem),
    h("button", { class: "primary" }, "Sign in"),
  );
}
