explanation: 'The values say enabled: false and leave the size for later, as Helm users do. The chart still renders the size, nothing
  reads it, and nothing is to be fixed.'
quiet: true
