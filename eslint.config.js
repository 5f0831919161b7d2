import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "lab/page/vendor/"] },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
