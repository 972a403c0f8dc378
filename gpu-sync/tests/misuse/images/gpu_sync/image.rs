(None, None)
