// The reader's token. It is kept for this tab only, and sent only as an Authorization header.

// Servers behind different prefixes of one host must not be sent each other's tokens.
const KEY = `kubetide-token:${location.pathname}`;

export const token = () => sessionStorage.getItem(KEY);
export const keepToken = (text) => sessionStorage.setItem(KEY, text);
export const forgetToken = () => sessionStorage.removeItem(KEY);
