import js from '@eslint/js';
import globals from 'globals';

const markup = '/^(dangerouslySetInnerHTML|innerHTML|outerHTML|insertAdjacentHTML)$/';

export default [
  { ignores: ['vendor'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: 'error',
      'prefer-const': 'error',
      'no-restricted-syntax': ['error', { selector: `Identifier[name=${markup}]`, message: "Users' text is never markup." }],
    },
  },
  { files: ['tests/**'], languageOptions: { globals: globals.node } },
];
