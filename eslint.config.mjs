// Lints the status page's scripts. `.ci/run` installs ESLint outside the checkout, and says where.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.ESLINT_HOME}/`);

export default [
  { ignores: ["target", "fuzz"] },
  require("@eslint/js").configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { globals: require("globals").browser } },
  { files: ["**/*.mjs"], languageOptions: { globals: require("globals").node } },
];
