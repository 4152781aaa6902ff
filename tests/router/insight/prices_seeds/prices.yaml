big: {input: 3, output: 15, read: 0.30, write-5m: 3.75, write-1h: 6}
"*":
  input: $1
  output: 4
  read: 0.25 # any other
