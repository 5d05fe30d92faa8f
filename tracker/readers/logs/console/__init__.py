"""What a job printed. Each format is a grammar, and every grammar hears the whole file."""
