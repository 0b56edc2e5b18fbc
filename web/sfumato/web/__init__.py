"""What the HTTP ports of the server and of the edge agent share."""
