import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", ".tools/"] },
  js.configs.recommended,
  { files: ["loadtest/k6/**"], languageOptions: { globals: { __ENV: "readonly", __VU: "readonly" } } },
  { files: ["src/**", "tests/**"], languageOptions: { globals: globals.browser } },
];
