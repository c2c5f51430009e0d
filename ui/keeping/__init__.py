"""Looking after chats: arranging, deleting, backing up, importing and exporting them."""
