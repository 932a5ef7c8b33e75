// ESLint is installed outside the repository, by make tools, so its packages are found from there.
import { createRequire } from "node:module";

const require = createRequire(process.argv[1]);

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").browser },
    rules: { eqeqeq: "error", "prefer-const": ["error", { destructuring: "all" }], "no-var": "error", "no-implicit-globals": "error" },
  },
  {
    // Names from a trace must stay text.
    rules: {
      "no-eval": "error",
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML", "write"].map((property) => ({ property }))],
    },
  },
  { files: ["**/assets/flame.js"], languageOptions: { sourceType: "script" }, rules: { "no-implicit-globals": "off" } },
];
