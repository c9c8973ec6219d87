package sqlite

// On Windows a new file has the rights that its folder gives, whoever made it.

func checkFile(string) error { return nil }

// mayWrite cannot tell without opening the files.
func mayWrite(...string) bool { return false }

func shareLog(string) {}

func replaceLog(string) error { return nil }
