// Starts Swagger UI, which loads this as a plain script.

window.onload = async () => {
  const { parseExact } = await import('./api.js');
  const { SwaggerUIBundle: start } = /** @type {any} */ (window);
  /** Swagger UI would read JSON into doubles, so it is given text. @param {any} original @param {any} system */
  const responseBody = (original, { React }) => (/** @type {{ contentType?: string, content: unknown }} */ props) => {
    const { contentType = '', content } = props;
    const isJson = /[/+]json\b/.test(contentType) && typeof content === 'string' && content !== '';
    return React.createElement(original, isJson ? { ...props, contentType: 'text/plain', content: JSON.stringify(parseExact(content), null, 2) } : props);
  };
  // By default it would send the description's address to an outside validator.
  start({ dom_id: '#swagger-ui', url: '/api-docs', validatorUrl: 'none', deepLinking: true, plugins: [{ wrapComponents: { responseBody } }] });
};
