"""The edge agent under load: many cameras, through a restart of the server and of a camera."""
