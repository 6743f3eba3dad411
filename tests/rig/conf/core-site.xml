<?xml version="1.0"?>
<!-- `hadoop fs` refuses to start without this file. -->
<configuration/>
