from stratype.generation.arguments import read_concept as read_concept
