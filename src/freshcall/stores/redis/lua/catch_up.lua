return changes()
