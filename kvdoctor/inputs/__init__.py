"""Files and pasted text, recognised by content and read into the model. Nothing here opens a socket."""
