"""The "Your own matrices" section: uploads, files on the server and arrays from a notebook."""
