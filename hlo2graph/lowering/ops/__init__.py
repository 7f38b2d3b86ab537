"""The rules for HLO's opcodes, a file for each family."""
